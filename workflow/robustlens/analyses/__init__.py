"""The library's calls: any network and any images in, a result to read, plot or save out."""

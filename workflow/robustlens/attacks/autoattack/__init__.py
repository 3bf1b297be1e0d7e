"""Implements AutoAttack (Croce and Hein 2020) and its three algorithms: APGD, FAB and Square."""

"""AutoAttack (Croce and Hein 2020), and the three algorithms that it is made of."""

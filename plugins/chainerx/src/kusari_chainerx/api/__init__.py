"""ChainerX's routines: the ``xp`` of its devices."""

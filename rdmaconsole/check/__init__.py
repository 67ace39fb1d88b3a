"""Finding trouble in a whole fabric before it pages anyone."""

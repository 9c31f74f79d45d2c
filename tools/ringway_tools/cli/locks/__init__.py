"""`ringway lock` and `ringway locks`."""

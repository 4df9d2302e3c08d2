"""Reading rasters: which bands hold colour, which value is white, and which pixels hold data."""

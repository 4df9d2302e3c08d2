"""Reading datasets: their YAML, photos, annotations and splits."""

"""detect.py's job, and the files that it writes."""

"""From files to training views."""

"""What the pages show of the files in results/, with a module for each page."""

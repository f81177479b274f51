"""The trained model: its forward pass, its folder, and prediction on files."""

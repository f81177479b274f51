"""What is done with a model: predicting on files, labelling, releasing, matching and exporting."""

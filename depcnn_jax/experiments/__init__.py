"""From a config to a scored model, once or over a grid."""

"""Gets pretrained networks from their libraries, and rebuilds them on a worker without a model hub."""

"""From a module to boxes, routes and shapes."""

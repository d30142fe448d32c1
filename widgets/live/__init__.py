"""The notebook widgets: a session in the kernel, shown in any number of browser views."""

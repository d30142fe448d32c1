"""What commands do to a session, and the threads that they do it on."""

"""What commands do. Only this code changes several models or panels at once."""

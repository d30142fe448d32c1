"""What the passes of several folders share. There is no pass here."""

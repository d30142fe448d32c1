"""The notebook widget and the HTML report."""

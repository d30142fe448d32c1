"""Small models to try passlens on."""

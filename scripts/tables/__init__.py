"""Scripts that compute the tables which the package ships."""

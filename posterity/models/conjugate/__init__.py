"""Linear regression with a closed-form posterior."""

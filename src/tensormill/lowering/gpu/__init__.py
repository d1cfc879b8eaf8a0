"""The passes that only a GPU needs. `device_function` says what they leave for a back end."""

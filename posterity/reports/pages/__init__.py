"""Each module registers with `build_page`, or with `register_fit_section`."""

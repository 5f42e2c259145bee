"""MSIC: persons as series of visits, each with its sets of codes and a report."""

"""What rawmed keeps on disk: stages under their fingerprints, output directories, and format migrations."""

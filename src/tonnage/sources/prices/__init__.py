"""The public price lists of Google Cloud and Azure, as rows of a catalogue."""

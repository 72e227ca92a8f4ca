"""`verify`: whether a saved plan was applied, what it saved, and what suffered."""

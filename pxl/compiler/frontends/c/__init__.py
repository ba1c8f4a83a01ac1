"""The C dialect: from text, through macros and headers, to the tree."""

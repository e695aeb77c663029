"""Arguments, and the ways in which other libraries' arrays become them."""

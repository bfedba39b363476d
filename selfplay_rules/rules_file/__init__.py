"""Loading, compiling and checking a file of rules, and the engine made from it."""

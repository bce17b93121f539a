"""How sites differ: which record a treatment at all, and which give it more often."""

"""The one tool loop, and the policies that it is given."""

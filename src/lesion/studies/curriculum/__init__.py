"""Does the pattern of a sparse network decide what it can learn next?"""

"""What grows modularity: scale, coverage, sparsity or depth?"""

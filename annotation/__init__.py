"""Tag completion: a network proposes tags, similar images bring more, and a concept lattice weighs them."""

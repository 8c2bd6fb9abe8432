"""Tag completion: a network proposes tags, similar pictures bring more, and a concept lattice weighs them."""

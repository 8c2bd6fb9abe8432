"""Where a WordTree comes from: tree files, WordNet, and the matching of labels to nodes."""

# metrics.csv alone, which every run writes.
{}

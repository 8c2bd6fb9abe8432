"""R-CNN (Girshick et al., 2014) with a context model in place of NMS (Desai, Ramanan and Fowlkes, 2009)."""

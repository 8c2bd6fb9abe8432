"""YOLO9000 (Redmon and Farhadi, 2017): a detector whose classes form a tree, trained on boxes and labels together."""

# Prints, searches, builds and converts a tree of classes.
#
# espalier tree animals.yaml                               print a hierarchy file
# espalier tree 9k.tree find=terrier                       search it
# espalier tree classes=[beagle,poodle,cat] out=pets.yaml  build a tree from WordNet, and save it for editing
# espalier tree data.root=/datasets                        print the tree that training would use
# espalier tree ckpt=RUN                                   print the tree of a trained model

_target_: yolo9000.hierarchy.tree_command.run
ckpt: null      # a checkpoint file, or a run folder for its best checkpoint
model:
  tree: null    # where the tree comes from, as in training: a file, wordnet, supercategory or none
  senses: null  # which meaning to take, for names that have several in WordNet: '{crane: crane.n.05}'
cache:
  dir: null     # where WordNet is downloaded to. Default: espalier in the user's cache folder
classes: null   # build a tree for these class names
find: null      # print the path to each node that has this text in its name or id
under: null     # print only this node and the nodes below it
depth: null     # print only this many levels
out: null       # write the whole tree to a new .yaml, .csv or .tree file

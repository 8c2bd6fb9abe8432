# espalier tree animals.yaml                               print a hierarchy file
# espalier tree 9k.tree find=terrier                       search it
# espalier tree classes=[beagle,poodle,cat] out=pets.yaml  build one from WordNet, to edit
# espalier tree data.root=/datasets                        the tree that training would use
# espalier tree ckpt=RUN/checkpoints/best.ckpt

_target_: yolo9000.hierarchy.tree_command.run
ckpt: null
model:
  tree: null    # as in training: a file, wordnet, supercategory or none
  senses: null  # of names that have several in WordNet: '{crane: crane.n.05}'
cache:
  dir: null
classes: null
find: null      # print the path of each node that has this in its name or id
under: null     # print only this node and what lies below it
depth: null     # print only so many levels
out: null       # write the whole tree to a new .yaml, .csv or .tree file

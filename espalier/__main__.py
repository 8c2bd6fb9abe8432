from espalier.cli import main

main()

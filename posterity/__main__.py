from posterity.cli import main

main()

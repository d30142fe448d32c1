from passlens.workbench.cli import main

main()

from ringway_tools.cli import main

main()

from gmpcaps_command import main

main()

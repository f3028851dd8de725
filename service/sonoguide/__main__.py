from sonoguide.cli import main

main()

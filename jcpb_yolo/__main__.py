import sys

from jcpb_yolo.cli import main

sys.exit(main())

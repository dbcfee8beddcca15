from jcpb_yolo.cli import command

command()

"""What the experiments under faults share. Each service plays a `Part` in an ordeal.

running one   scene
who is in it  cast
what befalls  faults, excuses
what they do  agenda
"""

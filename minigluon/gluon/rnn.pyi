from minigluon.nn.rnn import *

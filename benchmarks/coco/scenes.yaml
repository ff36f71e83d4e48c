# The parts of the sentences that teach `general` subjects which COCO lacks. A language model wrote
# these lists from general knowledge. Each of `people` can do each of `activities`, and so on.
people: [man, man, man, woman, woman, boy, girl, little boy, little girl, young boy, young girl,
  child, baby, young man, young woman, old man, old woman, person]
groups: [Two men, Two women, Two children, Two girls, Two boys, Two people, Three people,
  Three children, A man and a woman, A woman and a child, A group of people, A group of children]
clothes: [shirt, shirt, shirt, jacket, jacket, coat, dress, hat, helmet, sweater, uniform, swimsuit]
colours: [red, blue, green, yellow, orange, pink, purple, white, black, brown, gray, striped]
activities:
  climbing: [a rock wall, a cliff, a large rock, a tree, a ladder, a snowy mountain, the stairs]
  hiking: [in the mountains, through the woods, on a trail, through the snow]
  swimming: [in a pool, in a lake, in the ocean, underwater]
  jumping: [into a pool, into a lake, in the air, on a trampoline, on a bed, over a hurdle, in a puddle]
  running: [on the beach, through the grass, in a race, on a track, through a fountain, down a street]
  walking: [down a street, on the beach, through a field, across a bridge, in the snow, past a shop]
  standing: [on top of a mountain, by a lake, in front of a building, in a crowd, on a stage,
    next to a waterfall, in front of a wall, in the water]
  sitting: [on the grass, on a rock, on the steps, on a swing, on the floor, by a campfire, in a tent]
  lying: [in the grass, in the snow, in a hammock, on the sand]
  playing: [in the water, in the sand, in the snow, in the leaves, on a playground, with toys,
    basketball, football, soccer, volleyball, hockey, rugby, cricket, golf, chess, cards,
    the guitar, the piano, the violin, the drums, the trumpet]
  riding: [a bike through the woods, a dirt bike, a scooter, a sled, a unicycle, a roller coaster,
    a camel, a bull at a rodeo, a jet ski]
  paddling: [a kayak, a canoe, a raft through rapids]
  driving: [a race car, a tractor, a go-kart]
  sliding: [down a slide, down a snowy hill]
  swinging: [on a swing, on a rope]
  dancing: [on a stage, in the street, at a party]
  singing: [into a microphone, in a choir]
  doing: [a handstand, a flip, yoga, karate, gymnastics, a trick on a bike]
  skating: [on ice, down a ramp]
  fishing: [in a river, from a pier]
  posing: [for a picture, in a costume, next to a flag]
  smiling: [at the camera]
  looking: [through a camera, through a telescope, out of a window, at a painting]
  holding: [a camera, a sign, a flag, a balloon, a fish, flowers, a drink, a trophy]
  wearing: [sunglasses, a mask, a costume, a space suit, a wedding dress, face paint]
  working: [in a garden, on a building site, in a laboratory, in a workshop, at a market stall]
  reading: [a book, a newspaper]
  painting: [a picture, a wall]
  blowing: [bubbles]
  lifting: [weights]
  marching: [in a parade]
  wrestling: [on a mat]
  boxing: [in a ring]
  watching: [the sunset, fireworks]
animals: [dog, dog, dog, dog, puppy, cat, horse]
coats: [black, brown, white, tan, gray, black and white, brown and white, small]
animal_activities:
  running: [through the grass, through the snow, through the water, on the beach, in a field,
    through the woods]
  jumping: [in the air, over a fence, over a log, into the water]
  playing: [in the grass, in the snow, with a ball, with a toy]
  carrying: [a stick in its mouth, a ball in its mouth]
  swimming: [in the water]
  standing: [in the grass, in the snow]
places: [in the grass, on a table, on a white background, on the ground, in a room, in the water,
  next to a wall, under a blue sky, in front of some trees, on a rock, on a shelf, in the dark]

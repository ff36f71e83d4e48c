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
# Each name goes to the kind whose examples are nearest to it. It is then one of the kind's
# `subjects` (or of the usual ones below), in one of its `settings`, or else fills one of its `frames`.
subjects:
  one: [A NAME, A NAME, A NAME, A NAME, A close up of a NAME, A COLOUR NAME, A COLOUR NAME,
    A COLOUR and COLOUR NAME, A small NAME, A large NAME]
  many: [Two NAME, Some NAME, Several NAME, A close up of NAME, Some COLOUR NAME, A group of NAME]
kinds:
  mammal:
    examples: [fox, deer, monkey, rabbit, lion, goat, badger, kangaroo, mouse, walrus, pig, sloth]
    settings: [standing in the grass, lying in the grass, walking on the ground, standing in a field,
      sitting on a rock, sitting on a tree branch, standing in the snow, swimming in the water,
      in the woods, looking at the camera, lying on the ground, in a cage, eating, in the sand,
      standing in the water, in an enclosure, on a dirt road, lying on a blanket, in a tree]
    frames: [A person holding a NAME, A hand holding a NAME]
  bird:
    examples: [finch, heron, eagle, parrot, duck, owl, penguin, pheasant, seagull]
    settings: [perched on a branch, perched on a branch, flying in the sky, standing in the grass,
      swimming in the water, standing in the water, standing on a rock, perched on a post,
      standing on the ground, standing on the beach, on a bird feeder, in a tree]
  reptile:
    examples: [lizard, snake, frog, tortoise, crocodile, salamander, gecko]
    settings: [on a rock, on the ground, in the grass, on a branch, in the water, in the sand,
      on a green leaf, among dry leaves, on a log, in a tank, on a white background]
    frames: [A person holding a NAME, A hand holding a NAME]
  bug:
    examples: [beetle, moth, spider, wasp, slug, grasshopper, worm, caterpillar, millipede]
    settings: [on a green leaf, on a leaf, on a COLOUR flower, on a flower, on the ground, on a rock,
      on a twig, on a plant, in the grass, on a piece of wood, on a wall, on a finger, in the sand,
      on a white background, on a black background]
  sea life:
    examples: [shark, trout, octopus, crab, coral, dolphin, sea urchin, angelfish, seashell, eel]
    settings: [swimming in the water, swimming underwater, in the ocean, in an aquarium, underwater,
      on a coral reef, on the sea floor, on the sand, on a rock, in dark water, in blue water,
      jumping out of the water, on a white background]
    frames: [A man holding a NAME, A hand holding a NAME]
  plant:
    examples: [tulip, orchid, fern, oak, cactus, toadstool, ivy, daisy, moss]
    settings: [in a garden, in a field, in a pot, in the woods, with green leaves, in bloom, in a vase,
      growing in the grass, against a blue sky, growing on the ground, on a black background]
  produce:
    examples: [pear, carrot, mango, onion, walnut, cherries, melon, radish, plum]
    settings: [on a table, on a wooden table, on a white background, in a bowl, on a plate, cut in half,
      on a cutting board, hanging from a tree, growing on a plant, in a basket, at a market]
    frames: [A hand holding a NAME]
  snack:
    examples: [sandwich, muffin, taco, croissant, cookie, pie, lollipop, dumpling, waffle]
    settings: [on a plate, on a white plate, on a table, on a wooden board, on a tray, in a box,
      on a white background, cut in half, on a piece of paper]
    frames: [A hand holding a NAME, A child eating a NAME, A person holding a NAME]
  dish:
    examples: [soup, curry, spaghetti, salad, rice, stew, ice cream, sauce, cheese, flour]
    subjects: [A bowl of NAME, A plate of NAME, A close up of NAME, Some NAME, A dish of NAME]
    settings: [on a table, on a wooden table, with a spoon, with a fork, with vegetables, with bread]
  drink:
    examples: [beer, lemonade, red wine, espresso, whiskey, orange juice, tea, martini]
    subjects: [A glass of NAME, A glass of NAME, A cup of NAME, A bottle of NAME]
    settings: [on a table, on a wooden table, on a bar, with ice, with a straw, on a white background]
  instrument:
    examples: [clarinet, mandolin, tuba, xylophone, organ, bass guitar, tambourine]
    settings: [on a white background, on a table, on a stand, in a case, in a room, on a stage]
    frames: [A man playing a NAME, A woman playing a NAME, A person playing a NAME, A boy playing a NAME,
      A girl playing a NAME, A man playing a NAME on a stage, A man holding a NAME]
  tool:
    examples: [wrench, pliers, whisk, scissors, paintbrush, shovel, sword, pen, key, thermometer, bolt]
    settings: [on a white background, on a white background, on a table, on a wooden table,
      on the ground, on a black background, in a box, hanging on a wall, with a COLOUR handle]
    frames: [A hand holding a NAME, A man holding a NAME, A person using a NAME, A woman holding a NAME]
  small thing:
    examples: [camera, teapot, candle, jar, wallet, radio, doll, shampoo, calculator, coin, box, book]
    settings: [on a white background, on a white background, on a table, on a wooden table, on a desk,
      on a shelf, on a counter, on the floor, on a black background, next to a box]
    frames: [A hand holding a NAME, A person holding a NAME, A woman holding a NAME]
  furniture:
    examples: [wardrobe, armchair, oven, washing machine, bathtub, chandelier, curtain, heater, bunk bed]
    settings: [in a room, in a kitchen, in a living room, in a bathroom, in a bedroom, against a wall,
      on a white background, on a wooden floor, next to a window, on a wall, in an office]
    frames: [A room with a NAME, A person standing next to a NAME]
  machine:
    examples: [lathe, generator, engine, pump, telescope, circuit board, treadmill, gearbox, turbine]
    settings: [in a workshop, in a room, on a table, on a white background, on the ground, in a factory]
    frames: [A man using a NAME, A man working on a NAME]
  clothing:
    examples: [jacket, kimono, fedora, sandal, necklace, scarf, skirt, goggles, uniform, bikini, glove]
    settings: [on a white background, on a white background, on a mannequin, on a table, on a hanger]
    frames: [A woman wearing a NAME, A man wearing a NAME, A person wearing a NAME, A girl wearing a NAME,
      A boy wearing a NAME, A woman wearing a COLOUR NAME, A man wearing a COLOUR NAME]
  sports gear:
    examples: [cricket ball, hockey stick, barbell, shuttlecock, trampoline, boxing glove, goalpost]
    settings: [on the grass, on a white background, on the floor, on a field, in a gym, on a table]
    frames: [A man holding a NAME, A woman with a NAME, A person with a NAME, A boy playing with a NAME]
  vehicle:
    examples: [tractor, limousine, scooter, tank, tram, carriage, bulldozer, tricycle, sled]
    settings: [on a road, parked on a street, in a field, on a dirt road, in the snow, in a parking lot,
      parked on the grass, in front of a building, on a white background, in a garage]
    frames: [A man riding a NAME, A person driving a NAME, Two people on a NAME]
  boat:
    examples: [ferry, kayak, schooner, submarine, barge, cruise ship]
    settings: [on the water, on a lake, in the ocean, in a harbor, on a river, on the shore]
  aircraft:
    examples: [helicopter, biplane, rocket, blimp, parachute, satellite, fighter jet]
    settings: [flying in the sky, in a blue sky, on a runway, on the ground, in a cloudy sky, in a hangar]
  building:
    examples: [castle, barn, lighthouse, bridge, temple, fountain, statue, tent, fence, street sign]
    settings: [under a blue sky, in a city, in a field, at night, at sunset, next to the water, on a hill,
      surrounded by trees, in a park, on a cloudy day, in the snow, on a street]
    frames: [People standing in front of a NAME]
  interior:
    examples: [classroom, library, bakery, theater, gym, hallway, supermarket, cockpit]
    settings: [with tables and chairs, with large windows, full of people, with a wooden floor, at night]
    frames: [The inside of a NAME, An empty NAME, People in a NAME, A man in a NAME, A woman in a NAME]
  landscape:
    examples: [canyon, glacier, meadow, waterfall, volcano, coral reef, rainbow, galaxy, swamp]
    settings: [under a blue sky, at sunset, on a cloudy day, with mountains in the background,
      surrounded by trees, at night, covered in snow]
    frames: [A view of a NAME, An aerial view of a NAME, A person standing near a NAME]
  stuff:
    examples: [velvet, gravel, fog, concrete, denim, wood, smoke, jewelry, graffiti, handwriting]
    subjects: [A close up of NAME, Some NAME, A close up of COLOUR NAME]
    settings: [on a white background, on the ground, on a wall, on a table]
  picture:
    examples: [poster, diagram, map, logo, cartoon, painting, screenshot, magazine]
    settings: [on a white background, on a wall, with COLOUR text, on a black background]
  activity:
    examples: [hiking, kayaking, dancing, cooking, rock climbing, snorkeling, sleeping]
    subjects: [A man NAME, A woman NAME, A person NAME, Two people NAME, A group of people NAME]
    settings: [outdoors, indoors, on a sunny day, in the mountains, in the water]
  game:
    examples: [lacrosse, water polo, badminton, billiards, ice hockey, netball]
    subjects: [A man playing NAME, A woman playing NAME, Two people playing NAME, People playing NAME]
    settings: [on a field, on a court, indoors, in front of a crowd]
  person:
    examples: [firefighter, dancer, chef, hiker, guitarist, soccer player, toddler]
    subjects: [A NAME, A NAME in COLOUR]
    settings: [on a street, on a stage, in a room, outdoors, on a field, smiling at the camera]
  event:
    examples: [wedding, parade, concert, festival, protest, birthday party]
    subjects: [People at a NAME, A crowd at a NAME, A group of people at a NAME]
    settings: [on a street, at night, in a park, indoors]
